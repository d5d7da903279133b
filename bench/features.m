% Times each function of the toolbox with few objects alive, and with many. From the root:
%   make matlab && octave-cli --norc bench/features.m
addpath(fileparts(mfilename('fullpath')));
guard = start_with('habits');

features = {'report', @() clmem.report()
            'snapshot + diff', @() clmem.diff(clmem.snapshot(), clmem.snapshot())
            'watch', @() clmem.watch(@() habits('many', 0))
            'scope', @() clmem.scope('step')
            'purge', @() clmem.purge()};
for alive = [50 5000 500000]
    totals = clmem.stats();
    habits('many', alive - totals.live.buffer);
    for at = 1:size(features, 1)
        seconds = zeros(1, 5);
        for trial = 1:numel(seconds)
            timer = tic();
            result = features{at, 2}();
            clear result;
            seconds(trial) = toc(timer);
        end
        fprintf('%6d buffers, %s: %.2f ms\n', alive, features{at, 1}, 1e3 * median(seconds));
    end
end
clear guard;
