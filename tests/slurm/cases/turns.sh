# Who waits for what, and from when a job counts as eligible.
a=$(submit -c4 --wrap "$BLOCK"); reach $a RUNNING
b=$(submit -J $RUN -c2 --wrap true); c=$(submit --wrap true); d=$(submit -d afterok:$a --wrap true)
await '[ "$(ask $b %r) $(ask $c %r) $(ask $d %r)" = "Resources Priority Dependency" ]'
scontrol uhold $b; ask $b %r; await '[ "$(ask $c %r)" = Resources ]'
status scontrol update JobName=$RUN TimeLimit=3; ask $b %l; status scontrol update Name=absent TimeLimit=3
sleep 1; : >free; booked $d 2
seconds() { SLURM_TIME_FORMAT=%s sacct -nPX -j $1 -o $2; }
echo $(($(seconds $d eligible) > $(seconds $d submit))) $(($(seconds $d eligible) >= $(seconds $a end)))
for unknown in afterok:9999999 "afterok:$b?afterany:9999999"; do reach $(submit -d $unknown --wrap true) COMPLETED; done
for indexes in 0-10:2 0-12:2 0-16:4 0-20:4%2 0-12:2,15; do peek %K -a $indexes --wrap true; done
sbatch -QW -o out -a 2-8:3,9%1 --open-mode=append --wrap 'echo $SLURM_ARRAY_TASK_STEP $SLURM_JOB_QOS'; sort -u out
