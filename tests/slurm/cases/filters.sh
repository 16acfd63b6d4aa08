# Choosing, sorting and laying out jobs in squeue, and choosing them in scancel.
a=$(submit -J ${RUN}b -t 3 --wrap "$BLOCK"); reach $a RUNNING
b=$(submit -H -J ${RUN}c -t 20 -c 3 --wrap true)
c=$(submit -H -J ${RUN}a -t 100 -c 2 --wrap true)
list() { echo "$*:" $(squeue -h -j $a,$b,$c -o %j "$@" | sed "s/$RUN//") | sed "s/$RUN/RUN/g"; }
list
for order in i -i j -j l -l C t,-C -T; do list -S $order | sed '/^-S -T/s/ [ac]//g'; done
list -t r; list -t PENDING -S j; list -t cd,f; list -n ${RUN}a,${RUN}B -S j; list -p absent; list --me -t R
SQUEUE_STATES=R list; SQUEUE_STATES=R list -t pd -S j; SQUEUE_SORT=-j list
SQUEUE_FORMAT='%t|%C' squeue -j $b; SQUEUE_FORMAT2=state:9,numcpus:.5 squeue -j $b
SLURM_TIME_FORMAT=%Y squeue -h -j $b -o %V | tr 0-9 9
squeue -j $b -O 'statecompact:|,timelimit:.8|,numtasks:3x,reason'
squeue -j $b -o 'a %% %1T %.t|%010C %E %k %b %K %n %f %y'
squeue -l -j $b | sed -n 2p; squeue --start -j $b | sed -n 1p; squeue -s -j $a | sed -n 1p
squeue -h -s -j $a -o '%i %j' | sed "s/^$a/ID/"
for words in '-o %i -O name' '-S e,!' stray "-j ${a}_9" '-u no-such-user'; do status squeue $words; done
status scancel -n ${RUN}b $b; status scancel -t RUNNING -n ${RUN}c; list -S j
scancel -t PD -n ${RUN}c -u "$(id -un)"; list -S j
SCANCEL_NAME=${RUN}a scancel; list
for words in '-t asleep' '-u no-such-user' 0 "-s USR1 $b" $b 9999999; do status scancel $words; done
scancel -s KILL $a; reach $a CANCELLED
