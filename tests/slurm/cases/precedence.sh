# The command line wins over variables, and they over directives.
script '#SBATCH -J written -t 1 --mem=10' '#SBATCH -t 2' true
peek '%j %l %m' job.sh
SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=3 SBATCH_MEM_PER_NODE=30 peek '%j %l %m' job.sh
SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=3 peek '%j %l' -J typed -t 4 job.sh
peek %j job.sh -J argument
peek %j --mem-per-cpu=5 job.sh
SBATCH_MEM_PER_NODE=30 peek %m --mem-per-cpu=5 --wrap true
SBATCH_TIMELIMIT=soon peek %l -t 4 job.sh
SBATCH_ARRAY_INX=1-2 peek %K job.sh
SLURM_JOB_NAME=parent SLURM_NTASKS=3 peek '%j %C' --wrap true
for value in '' 0 1 no; do
    id=$(SBATCH_NO_REQUEUE=$value submit -H --wrap true); echo $(squeue -h -j $id -O requeue)
done
id=$(submit -H --no-requeue --requeue --wrap true); echo $(squeue -h -j $id -O requeue)
for line in '-J a\ b' '-J a\#b' '-J a"b c"d' '-J "open' '-J=x' '-t soon' '--cpus=2' '--hold=1' '-HJx' '-- stray'; do
    script "#SBATCH $line" true; printf '%s: %s\n' "$line" "$(peek %j job.sh)"
done
