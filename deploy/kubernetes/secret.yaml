# The daemon refuses to start with an empty token. Fill one in, or make the Secret with
#   kubectl create secret generic tensord --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Secret
metadata:
  name: tensord
stringData:
  token: ""
