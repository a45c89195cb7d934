# Bash completion for tensord, tensorctl and tensord-bench. Flags come from a program's --help, and
# operators and their arguments from the daemon.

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

# Takes the operator, the key, and the start of the value.
_tensord_value() {
  local row choices
  row=$(_tensord_ask "$1" --help | awk -v key="$2" '/^  / && $1 == key')
  choices=$(sed -n 's/.*; one of \[\([^]]*\)\].*/\1/p' <<<"$row" | tr -s ', ' '\n')
  case $(awk '{print $2}' <<<"$row"):$3 in
  tensor:@*) _tensord_offer "$3" < <(_tensord_ask list | awk '{print "@" $1}') ;;
  tensor:*) cur=$3 _filedir '@(npy|png|jpg|jpeg)' ;;
  text:*) _tensord_offer "$3" < <(_tensord_ask list | awk '{print $1}') ;;
  bool:*) _tensord_offer "$3" < <(printf '%s\n' true false) ;;
  dtype:*) _tensord_offer "$3" < <(printf '%s\n' float32 float64 uint8 int64) ;;
  *) _tensord_offer "$3" <<<"$choices" ;;
  esac
}

# The placeholder of a flag's value in the help, such as FILE; nothing for a switch or a word.
_tensord_value_name() {
  [[ $1 =~ ^-[a-z-]+$ ]] || return 0
  sed -nE "s/^  (-., )?$1(, --[a-z-]+)? ([A-Z][A-Za-z_:]*).*/\\3/p" <<<"$help"
}

_tensord_call() {
  local i op=
  for ((i = 1; i < cword; i++)); do
    if [[ ${words[i]} == "then" ]]; then
      op=
    elif [[ ${words[i]} == -* ]]; then
      [[ $(_tensord_value_name "${words[i]}") ]] && ((i++))
    else
      op=${op:-${words[i]}}
    fi
  done
  if [[ ! $op ]]; then
    _tensord_offer "$cur" < <(
      printf '%s\n' put get drop list ops info stats ping
      _tensord_ask ops | awk '{print $1}'
    )
  elif [[ $cur == *=* ]]; then
    _tensord_value "$op" "${cur%%=*}" "${cur#*=}"
  else
    _tensord_offer "$cur" < <(_tensord_ask "$op" --help | awk '/^  / {print $1 "="} END {print "then"}')
    [[ ${COMPREPLY[0]-} == *= ]] && compopt -o nospace 2>/dev/null
  fi
}

_tensord() {
  local cur prev words cword help
  _init_completion -n =:@ || return
  help=$("$1" --help 2>/dev/null)
  if [[ $prev == --transport ]]; then
    _tensord_offer "$cur" < <(printf '%s\n' inline stream shared)
  elif [[ $prev == --isa ]]; then
    _tensord_offer "$cur" < <(printf '%s\n' baseline avx2 avx512)
  elif [[ $prev == --log-level ]]; then
    _tensord_offer "$cur" < <(printf '%s\n' error warning info debug)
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
