
# Offers the services of the files that the line names, or else of the default one.
_rollwright_services() {
    local -a typed files services
    local index file
    typed=(${(Q)${(z)LBUFFER}})
    for ((index = 2; index < $#typed; index++)); do
        file=${typed[index + 1]/#\~\//$HOME/}
        [[ $typed[index] == (-f|--file) && -f $file ]] && files+=(--file $file)
    done
    services=(${(f)"$(command rollwright $files config --services 2>/dev/null)"})
    _describe -t services service services
}
