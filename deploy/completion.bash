# Bash completion for tensord, tensorctl and tensord-bench. Flags come from a program's --help, and
# operators, models and their arguments from the daemon.

# Prints tensorctl's answer from the daemon that the line names. Reads `words` of its caller.
_tensord_ask() {
  local i flags=()
  for ((i = 1; i < cword - 1; i++)); do
    case ${words[i]} in
    --connect | --token-file) flags+=("${words[i]}" "${words[i + 1]}") ;;
    --connect=* | --token-file=*) flags+=("${words[i]}") ;;
    esac
  done
  tensorctl --timeout 1 "${flags[@]}" "$@" 2>/dev/null
}

# Offers the lines of standard input that start with $1. `compgen -W` would expand them, and they
# are the daemon's text.
_tensord_offer() {
  local word
  while IFS= read -r word; do
    [[ $word == "$1"* && $word =~ ^[[:alnum:]_@/.=-]+$ ]] && COMPREPLY+=("$word")
  done
}

# Prints the help of the step that is being written. Reads `op` and `model` of its caller.
_tensord_step_help() {
  _tensord_ask "$op" ${model:+"$model"} --help
}

# Takes the key, and the start of the value.
_tensord_value() {
  local row choices
  row=$(_tensord_step_help | awk -v key="$1" '/^  / && $1 == key {print; exit}')
  choices=$(sed -n 's/.*; one of \[\([^]]*\)\].*/\1/p' <<<"$row" | tr -s ', ' '\n')
  case $(awk '{print $2}' <<<"$row"):$2 in
  tensor:@* | tensors:@*) _tensord_offer "$2" < <(_tensord_ask list | awk '{print "@" $1}') ;;
  tensor:* | tensors:*) cur=$2 _filedir '@(npy|npz|png|jpg|jpeg)' ;;
  file:*) cur=$2 _filedir onnx ;;
  model:*) _tensord_offer "$2" < <(_tensord_ask models | awk '/^[^ ]/ {print $1}') ;;
  names:*) _tensord_offer "$2" < <(_tensord_step_help | sed -n 's/^Results: //p' | tr -s ', ' '\n') ;;
  text:*) _tensord_offer "$2" < <(_tensord_ask list | awk '{print $1}') ;;
  bool:*) _tensord_offer "$2" < <(printf '%s\n' true false) ;;
  dtype:*) _tensord_offer "$2" < <(printf '%s\n' bool float{16,32,64} int{8,16,32,64} uint{8,16}) ;;
  *) _tensord_offer "$2" <<<"$choices" ;;
  esac
}

# The placeholder of a flag's value in the help, such as FILE; nothing for a switch or a word.
_tensord_value_name() {
  [[ $1 =~ ^-[a-z-]+$ ]] || return 0
  sed -nE "s/^  (-., )?$1(, --[a-z-]+)? ([A-Z][A-Za-z_:]*).*/\\3/p" <<<"$help"
}

_tensord_call() {
  local i op="" model=""
  for ((i = 1; i < cword; i++)); do
    if [[ ${words[i]} == "then" ]]; then
      op="" model=""
    elif [[ $op == infer && ! $model && ${words[i]} == model=* ]]; then
      model=${words[i]}
    elif [[ ${words[i]} == -* ]]; then
      [[ $(_tensord_value_name "${words[i]}") ]] && ((i++))
    else
      op=${op:-${words[i]}}
    fi
  done
  if [[ ! $op ]]; then
    _tensord_offer "$cur" < <(
      printf '%s\n' infer compare load unload models put get drop list ops info stats ping stop
      _tensord_ask ops | awk '{print $1}'
    )
  elif [[ $cur == *=* ]]; then
    _tensord_value "${cur%%=*}" "${cur#*=}"
  else
    _tensord_offer "$cur" < <(_tensord_step_help | awk '/^  / {print $1 "="} END {print "then"}')
    [[ ${COMPREPLY[0]-} == *= ]] && compopt -o nospace 2>/dev/null
  fi
}

_tensord() {
  local cur prev words cword help
  _init_completion -n =:@ || return
  help=$("$1" --help 2>/dev/null)
  if [[ $prev == --transport ]]; then
    _tensord_offer "$cur" < <(printf '%s\n' inline stream shared json)
  elif [[ $prev == --isa ]]; then
    _tensord_offer "$cur" < <(printf '%s\n' baseline avx2 avx512)
  elif [[ $prev == --log-level ]]; then
    _tensord_offer "$cur" < <(printf '%s\n' error warning info debug)
  elif [[ $prev == --models ]]; then
    _filedir onnx
  elif [[ $(_tensord_value_name "$prev") ]]; then
    [[ $(_tensord_value_name "$prev") == FILE ]] && _filedir
  elif [[ $cur == -* || ${1##*/} == tensord ]]; then
    _tensord_offer "$cur" < <(sed -nE 's/^  (-., )?(--[a-z-]+).*/\2/p' <<<"$help")
  else
    _tensord_call
  fi
  return 0
}

complete -F _tensord tensord tensorctl tensord-bench
