# sbatch --wait, and a script's arguments and status.
for ending in true 'exit 3' 'kill -KILL $$' 'scancel $SLURM_JOB_ID; sleep 30'; do
    status sbatch --wait -o /dev/null --wrap "$ending"
done
status sbatch -W -o /dev/null -a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID == 2 ? 7 : 1))'
script 'printf "[%s]" "$@"; echo; exit 5'
SBATCH_WAIT=1 status sbatch -o out job.sh 'two words' '' -J --wait '$HOME'; cat out
printf '#!/bin/sh -e\nfalse\necho reached\n' >strict.sh
status sbatch -W -o out strict.sh; cat out
