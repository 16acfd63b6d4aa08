# Time limits, starts, arrays and dependencies.
for limit in 0 90 1:30 0:01 1:2:3 2-3 2-3:4 2-3:4:5 100:00:00 1:90 -1 infinite 1h 1.5 1: 1:2:3:4; do
    echo "$limit: $(peek %l --time=$limit --wrap true)"
done
for start in 2037-01-02 2037-01-02T03:04 '2037-01-02 03:04:05' 01/02/37-4:00pm 010237 2037-13-01 25:00 now+1h; do
    echo "$start: $(peek %S --begin="$start" --wrap true)"
done
for start in noon teatime 11:30pm tomorrow; do echo "$start: $(peek %S -b $start --wrap true | cut -dT -f2)"; done
for array in 1 1-7:2 1-3,7-9%2 1-3%0 '[1-3]' 1,1,2 5,1 1-3:0 0-100:2,1; do
    echo "$array: $(peek %K -a "$array" --wrap true)"
done
A=$(submit -H --wrap true); B=$(submit -H -a 1-3 --wrap true)
for after in A after:A+5 afterok:A:B 'afterok:A?afterany:B' afterok:B_1 aftercorr:B afterok:A:A afterok: afterok:x; do
    shown=$(peek %E -d "$(echo "$after" | sed "s/A/$A/g; s/B/$B/")" -a 1 --wrap true)
    echo "$after: $(echo "$shown" | sed "s/:$A/:A/; s/:$B/:B/")"
done
