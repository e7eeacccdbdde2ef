
# Prints the services of the files that the line names, or else of the default one.
function __fish_rollwright_services
    set -l files
    set -l before
    for word in (commandline -opc)
        set -l file (string replace -r '^~/' "$HOME/" -- $word)
        if contains -- "$before" -f --file; and test -f "$file"
            set -a files --file $file
        end
        set before $word
    end
    command rollwright $files config --services 2>/dev/null
end

complete -c rollwright -n "__fish_rollwright_using_subcommand @VERBS@" -f -a "(__fish_rollwright_services)" -d Service
complete -c rollwright -n "__fish_rollwright_using_subcommand completions" -f -a "bash zsh fish"
