_nl='
' _bom=$(printf '\357\273\277') _cr=$(printf '\r')
_line() {
  _r= _n=$((_n + 1))
  IFS= read -r _r || [ -n "$_r" ] || return
  _r=${_r#"$_bom"} && _r=${_r%"$_cr"}
}
_trim() { _r=${_r#"${_r%%[![:space:]]*}"}; }
_upto() { _t=${_r%%$1*} && _v=$_v$_t _r=${_r#"$_t"}; }
_char() { _t=${_r#?} && _v=$_v${_r%"$_t"} _r=$_t; }
_single() {
  while _upto "'" && [ -z "$_r" ] && _line; do _v=$_v$_nl; done
  _r=${_r#?}
}
_double() {
  while _upto '[\\"]'; do
    case $_r in
      \"*) _r=${_r#?}; return ;;
      \\[\\\"\`\$]*) _r=${_r#?}; _char ;;
      \\?*) _char ;;
      \\) _line || return 0 ;;
      *) _line || return 0; _v=$_v$_nl ;;
    esac
  done
}
_bare() {
  while :; do
    case $_r in *\\*) _upto '\\' ;; *) break ;; esac
    _r=${_r#?}
    if [ -n "$_r" ]; then _char; else _line; fi
  done
  _v=$_v${_r%"${_r##*[![:space:]]}"} _r=
}
load() {
  _n=0
  while _line; do
    _trim
    case $_r in "" | [#\;]*) continue ;; *=*) _k=${_r%%=*} ;; *) _k= ;; esac
    _k=${_k%"${_k##*[![:space:]]}"} _r=${_r#*=} _v=
    case $_k in
      "" | [0-9]* | *[!A-Za-z0-9_]*) echo "$1:$_n: ignored: not NAME=VALUE in UTF-8" >&2; continue ;;
    esac
    while _trim && [ -n "$_r" ]; do
      case $_r in \'*) _r=${_r#?}; _single ;; \"*) _r=${_r#?}; _double ;; *) _bare ;; esac
    done
    export "$_k=$_v"
  done <"$1"
}
words() {
  _r=$1
  while _trim && [ -n "$_r" ]; do
    _v= _q=
    while [ -n "$_r" ]; do
      case $_q:$_r in
        :[[:space:]]*) break ;;
        :\\* | ?:\\*) _r=${_r#?}; _char ;;
        :[\"\']*) _q=${_r%"${_r#?}"} _r=${_r#?} ;;
        \":\"* | \':\'*) _q= _r=${_r#?} ;;
        *) _char ;;
      esac
    done
    _t=
    while :; do
      case $_v in *\'*) _t=$_t${_v%%\'*}\'\\\'\' _v=${_v#*\'} ;; *) break ;; esac
    done
    printf "'%s' " "$_t$_v"
  done
}
