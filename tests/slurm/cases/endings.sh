# How a script's end is accounted for, and what its error file and its last reason say.
for ending in 'exit 137' 'kill -TERM $$'; do
    id=$(submit --wrap "$ending"); booked $id 2; echo "$ending:" $(sacct -nP -j $id -o state,exitcode)
done
id=$(submit -o said --wrap "trap 'exit 7' TERM; : >began; sleep 30 & wait"); await '[ -e began ]'
scancel $id; booked $id 2; sacct -nP -j $id.batch -o state,exitcode
sed -E "s/^slurmstepd[^:]*(.*) $id ON [^ ]+(.*AT) [^ ]+/\1 ID\2/" said
status scancel -t RUNNING $id; status sacct -j $id -S 2099-01-01
held=$(submit -H --wrap true); dropped=$(submit -d afterok:$held --kill-on-invalid-dep=yes --wrap true)
scancel $held; reach $dropped CANCELLED; ask $held %r; ask $dropped %r
booked $dropped 1; sacct -nP -j $held,$dropped -o eligible
mkdir there; srun -D there -o here true; srun -D there -o 'task%t' true; ls here there/*
