# scontrol's changes, and sinfo's layouts.
a=$(submit -H -t 10 --wrap true); b=$(submit -d afterok:$a --wrap true)
for change in TimeLimit=1:00:00 TimeLimit+=5 timelimit=-15 Name=renamed Comment=said Nice=4 Bogus=1 TimeLimit=soon; do
    echo "$change: $(status scontrol update job=$a $change) $(ask $a '%l %j %k %y')"
done
scontrol write batch_script $a - | tail -1
status scontrol requeue $a
scontrol update JobId=$b Dependency=; reach $b COMPLETED
for words in "hold $b" "release $b" "update job=$b name=x" "update job=$a" hold 'show nonsense' 'show job abc' \
    'show node absent' 'show partition absent' ping; do status scontrol $words; done
c=$(submit -b now+1hour --wrap true); scontrol update job $c StartTime=now; reach $c COMPLETED
d=$(submit --wrap 'echo ${TMPDIR:+set} >began; exec sleep 30'); e=$(submit --wrap ': >also; exec sleep 30')
await '[ -s began ] && [ -e also ]'; cat began
scancel $d; scancel --batch $e; reach $d CANCELLED; reach $e FAILED
for id in $d $e; do scontrol show job $id | grep -o 'ExitCode=.*'; done
scontrol show hostlist a1,a2,a3,b,a5; scontrol show hostlistsorted a10,a9,a1; scontrol show hostnames 'a[1-2]b[3,05]'
scontrol show node | grep -oE '(CPUTot|RealMemory|Gres)=[^ ]*'
scontrol show partition | grep -oE ' (Default|MaxTime|State|TotalCPUs)=[^ ]*'
for layout in -s -N -R -Nl -l; do sinfo $layout | grep -E 'PARTITION|REASON' | tr -s ' '; done
sinfo -h -t down -o '%a %D %t'; sinfo -h -N -t down; sinfo -O cpus:6,memory:.7,gres
status sinfo -t asleep
