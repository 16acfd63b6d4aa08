# What a job is told of its size.
script 'env | grep -E "^SLURM_(NTASKS|TASKS|CPUS|GPUS|OVER|MEM_PER_GPU|ARRAY_TASK_[CMS])" | sort | cut -c7-'
for size in -c2 '-G2 --ntasks-per-gpu=2' '-G1 --cpus-per-gpu=3' '-G2 --mem-per-gpu=1G' --exclusive '-n2 -O' \
    --mincpus=3 '-G2 --gpus-per-task=1' '-a 4'; do
    sbatch -W -Q -o out $size job.sh; echo "$size:" $(cat out)
done
for size in -n0 -Nx '-G1 --cpus-per-gpu=2 -c2' --mem-per-gpu=1G --mem=1B -Lx --reservation=x --mail-type=x; do
    echo "$size: $(peek %C $size job.sh)"
done
