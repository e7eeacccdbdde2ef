
# Prints the services of the files that the line names, or else of the default one.
_rollwright_services() {
    local index file files=()
    for ((index = 1; index < COMP_CWORD; index++)); do
        file=${COMP_WORDS[index + 1]/#\~\//$HOME/}
        [[ ${COMP_WORDS[index]} =~ ^(-f|--file)$ && -f $file ]] && files+=(--file "$file")
    done
    command rollwright "${files[@]}" config --services 2>/dev/null
}

_rollwright_with_services() {
    _rollwright "$@"
    [[ $2 != -* ]] || return 0
    # Options are offered only after a dash.
    local index word offered=("${COMPREPLY[@]}")
    for index in "${!offered[@]}"; do
        [[ ${offered[index]} != -* ]] || unset 'offered[index]'
    done
    # The above lists options for an empty word, unless an option's value is due.
    _rollwright "$1" "" "$3"
    word=${COMPREPLY[0]-}
    COMPREPLY=("${offered[@]}")
    [[ $word == -* ]] || return 0
    for ((index = 1; index < COMP_CWORD; index++)); do
        # Before the verb, every option has a value.
        [[ ${COMP_WORDS[index]} == [-=]* || ${COMP_WORDS[index - 1]} == [-=]* ]] || break
    done
    ((index < COMP_CWORD)) && [[ " @VERBS@ " == *" ${COMP_WORDS[index]} "* ]] || return 0
    while read -r word; do
        [[ $word != "$2"* ]] || COMPREPLY+=("$word")
    done < <(_rollwright_services)
}

complete -F _rollwright_with_services -o bashdefault -o default rollwright
