# A throttle, and aftercorr.
first=$(submit -a 0-3%2 --wrap "$BLOCK; exit \$((SLURM_ARRAY_TASK_ID == 1))")
second=$(submit -a 0-3 -d aftercorr:$first --wrap 'echo $SLURM_ARRAY_TASK_ID >>ran')
named() { sed "s/^$first/FIRST/; s/^$second/SECOND/"; }
await '[ "$(ask $first %r | sort | xargs)" = "JobArrayTaskLimit None None" ]'
squeue -h -j $first -o '%i %t %r' | named | sort
squeue -h -j ${first}_2,${first}_3 -t pd -o %K | cut -d% -f1
scontrol update JobId=$first ArrayTaskThrottle=3; reach ${first}_2 RUNNING
squeue -h -r -j $first -S i -o '%i %t' | named
: >free
await '[ "$(sort ran 2>/dev/null | xargs)" = "0 2 3" ]'
await '[ "$(squeue -h -r -j $second -o "%K %r")" = "1 DependencyNeverSatisfied" ]'
never=$(submit -H -a 1-5%2 --wrap true); await 'sacct -nPX -j $never -o jobid | grep -q _'
scancel $never; booked $never 1
sacct -nPX -j $never -o jobid,elapsed | sed "s/^$never/ID/"
ask $never '%i %t' | sed "s/^$never/ID/"
