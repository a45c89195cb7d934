# The folder of NAME.onnx files that the daemons serve. Pods on any node mount it, so it needs a
# storage class that allows that, such as NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tensord-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
