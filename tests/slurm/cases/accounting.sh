# Fields, widths, steps and filters in sacct.
script 'sleep 1; srun true; srun -n1 -J second false; exit 3'
a=$(submit -J $RUN -n2 -t 5 --mem=512 job.sh); b=$(submit -H --wrap true); scancel $b
booked $a 4; booked $b 1; await '[ "$(sacct -nPX -j $a -o jobname)" = $RUN ]'
rows() { sacct "$@" | sed "s/^$a\([.|]\)/A\1/; s/^$b|/B|/; s/|$RUN/|RUN/; s/ by $(id -u)/ by ME/"; }
rows -P -j $a -o jobid,jobname,state,exitcode,derivedexitcode,ntasks,reqmem,timelimit,timelimitraw,nnodes
rows -nP -j $b -o jobid,state,nodelist,allocnodes,alloctres,elapsed,timelimit
rows -nP -b -j $a.0; rows -nP -b -j $a.batch; rows -nPX -b -j $a.batch
rows -nPX -j $a -o reqmem,alloctres --units=G; rows -nPX -j $a -o reqmem --units=K
rows -PX -j $a -o stat,ex,n -o ti --delimiter=';'; SACCT_FORMAT=state rows -X -j $a
sacct -X -j $a -o state%-3,exitcode%2,ncpus,nnodes,reqmem,timelimit | sed 's/$/|/'
sacct -j $a -o user,submit,elapsed,maxrss,nodelist,totalcpu,jobidraw,reqtres | sed -n '1,2s/$/|/p'
sacct -l -j $a | sed -n 2p | cksum
for filter in '-s F' '-s CD' '-s ca,f' "--name $RUN" '-r absent' '-I 2' '-k 5' '-S now+1hour -E now+2hours'; do
    echo "$filter:" $(rows -nPX -j $a,$b -o jobid,nnodes $filter) | sed "s/$RUN/RUN/"
done
sleep 1
for window in '' '-s F' '-s F -S now-1hour' '-s F -S now-1hour -E now'; do
    echo "$window:" $(rows -nPX --name $RUN -o state $window)
done
for words in '-s asleep' '-S soon' '-u no-such-user' '-j abc' '-S now -E now-1hour'; do status sacct $words; done
