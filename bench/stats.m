% Times clmem.stats with ever more objects alive, and against a call of an empty function. From the root:
%   make matlab && octave-cli --norc bench/stats.m
addpath(fileparts(mfilename('fullpath')));
guard = start_with('habits');

calls = 100;
empty = @() [];
for alive = [0 1e3 1e6]
    totals = clmem.stats();
    habits('many', alive - totals.live.buffer);
    seconds = zeros(51, 2);
    for trial = 1:size(seconds, 1)
        timer = tic();
        for call = 1:calls
            totals = clmem.stats();
        end
        seconds(trial, 1) = toc(timer);
        timer = tic();
        for call = 1:calls
            nothing = empty();
        end
        seconds(trial, 2) = toc(timer);
    end
    used = cputime();
    for call = 1:50 * calls
        totals = clmem.stats();
    end
    used = (cputime() - used) / (50 * calls);
    each = median(seconds) / calls;
    if alive == 0
        first = each(1);
    end
    fprintf('%7d buffers: %5.1f us (%5.1f us of CPU), %.2fx the time with none, %.1fx an empty function\n', ...
            totals.live.buffer, 1e6 * each(1), 1e6 * used, each(1) / first, each(1) / each(2));
end
clear guard;
