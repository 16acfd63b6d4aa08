# Patterns and open modes.
once() { sbatch --wait --parsable "$@"; }
id=$(once -J name -o '%x-%j-%J-%A-%a-%n-%t-%s-%%' --wrap true); ls name-* | sed "s/-$id/-ID/g"
id=$(once -a 7 -o 'wide-%3a-%9A' --wrap true); ls wide-* | sed "s/$(printf %09d $id)/ID/"
once -o 'plain\%j' --wrap true >/dev/null; ls plain*
once -o 'by-%u' --wrap true >/dev/null; ls by-* | sed "s/$(id -un)/ME/"
for mode in '' --open-mode=append --open-mode=truncate; do
    echo old | tee out >err; once -o out -e err $mode --wrap 'echo new; echo bad >&2' >/dev/null; echo $(cat out err)
done
id=$(submit -o absent/out --wrap 'echo >ran'); reach $id FAILED; ls ran absent 2>/dev/null
true
