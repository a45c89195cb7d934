#!/usr/bin/env bash
# Sends a photo through the five core operator families, on the daemon at $TENSORD_ADDRESS.
# Usage: demo.sh FOLDER_OF_PROGRAMS PHOTO FOLDER_FOR_PICTURES
set -euo pipefail
PATH=$(realpath "$1"):$PATH photo=$(realpath "$2") pictures=$3
mkdir -p "$pictures"
cd "$pictures"

private=$(mktemp -d)
trap 'rm -r "$private"' EXIT
tensorctl info | grep -E '^(isa|threads)'
echo

# Each line is one request. Its time is the round trip, with the photo sent through the socket.
show() {
  printf '%-14s' "$1"
  tensorctl --time "${@:2}" -o "$1" 2>&1
}
tiles=(kernel=12 stride=15)
tensorctl init_uniform shape=3,1,1 stdv=45 seed=1 -o "$private/tint.npy"

show pad.png pad x="$photo" pads=90,135 mode=reflect
show max_pool.png max_pool x="$photo" kernel=10
show upsample.png upsample_nearest x=max_pool.png scale=10
show bias_add.png cast x="$photo" dtype=float32 'then' bias_add bias="$private/tint.npy" \
  'then' cast dtype=uint8
show im2col.png im2col x="$photo" "${tiles[@]}"
show col2im.png cast x=im2col.png dtype=float32 'then' reshape shape=-1,432 \
  'then' col2im size=300,451 "${tiles[@]}" 'then' cast dtype=uint8

# Four of the results, side by side.
small=('size=150,225' antialias=true)
show sheet.png resize x=pad.png "${small[@]}" as=pad \
  'then' resize x=upsample.png "${small[@]}" 'then' concat a=@pad axis=2 as=two \
  'then' resize x=bias_add.png "${small[@]}" 'then' concat a=@two axis=2 as=three \
  'then' resize x=col2im.png "${small[@]}" 'then' concat a=@three axis=2

echo
echo "The pictures are in $pictures/."
