# shellcheck shell=bash
# Bash completion for mdsfs and mds-schedule. Everything comes from --help, so nothing here goes stale.

_mdsfs_words() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

# Completes $3 as the placeholder $1 (DIR, FILE, a|b), or from the choices that the help text $2 lists.
_mdsfs_value() {
	local choices='(^|: )([a-z_]+(, [a-z_]+)+) or ([a-z_]+)'

	if [[ $1 == *'|'* ]]; then
		_mdsfs_words "${1//|/ }" "$3"
	elif [[ $2 =~ $choices ]]; then
		_mdsfs_words "${BASH_REMATCH[2]//,/} ${BASH_REMATCH[4]}" "$3"
	elif [[ $1 == DIR || $1 == FOLDER ]]; then
		compopt -o dirnames
	elif [[ $1 =~ ^(FILE|LIST|SOURCE|OUTPUT)$ ]]; then
		compopt -o default
	fi
}

# Completes the command that starts at word $1.
_mdsfs_command() {
	if declare -F _command_offset >/dev/null; then
		_command_offset "$1"
	elif ((COMP_CWORD == $1)); then
		mapfile -t COMPREPLY < <(compgen -c -- "${COMP_WORDS[COMP_CWORD]}")
	else
		compopt -o default
	fi
}

# $1 is the help text, $2 the first word after the command's name, and $3 the word to complete.
_mdsfs_arguments() {
	local pattern='^  ((-[a-zA-Z]), )?(--[a-z0-9-]+)( ([A-Z][^ ]*))? +(.*)'
	local line name word option='' position=0 at operands usage=${1%%$'\n'*}
	local -A values helps

	while IFS= read -r line; do
		[[ $line =~ $pattern ]] || continue
		for name in ${BASH_REMATCH[2]} "${BASH_REMATCH[3]}"; do
			values[$name]=${BASH_REMATCH[5]} helps[$name]=${BASH_REMATCH[6]}
		done
	done <<<"$1"

	# Bash splits words at = and at :, as in --log=FILE and host:path.
	for ((at = $2; at < COMP_CWORD; at++)); do
		word=${COMP_WORDS[at]}
		if [[ $word == -- && $usage == *COMMAND* ]]; then
			_mdsfs_command $((at + 1))
			return
		elif [[ $word == : ]]; then
			((++at < COMP_CWORD)) || return 0
		elif [[ $option ]]; then
			[[ $word == = ]] || option=''
		elif [[ $word != -* ]]; then
			((position += 1))
		elif [[ ${values[$word]-} ]]; then
			option=$word
		fi
	done

	if [[ $option ]]; then
		_mdsfs_value "${values[$option]}" "${helps[$option]}" "$3"
	elif [[ $3 == -* ]]; then
		_mdsfs_words "$(printf '%s\n' "${!values[@]}" | grep -e '^--')" "$3"
	elif [[ ${COMP_WORDS[COMP_CWORD]} != : ]]; then
		usage=${usage//[\[\]]/}
		read -ra operands <<<"${usage/ OPTIONS/}"
		_mdsfs_value "${operands[$2 + 1 + position]-}" '' "$3"
	fi
}

_mdsfs() {
	local program=${1/#\~/$HOME}

	COMPREPLY=()
	if [[ $program == *mds-schedule ]]; then
		_mdsfs_arguments "$("$program" --help 2>/dev/null)" 1 "$2"
	elif ((COMP_CWORD > 1)); then
		_mdsfs_arguments "$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null)" 2 "$2"
	elif [[ $2 == -* ]]; then
		_mdsfs_words '--help --version' "$2"
	else
		_mdsfs_words "$("$program" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p')" "$2"
	fi
}

complete -F _mdsfs mdsfs mds-schedule
