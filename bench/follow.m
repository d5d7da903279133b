% Times a call of a MEX file with clmem.follow and without, from ever deeper in a script. From the root:
%   make matlab && octave-cli --norc bench/follow.m
addpath(fileparts(mfilename('fullpath')));
[guard, folder] = start_with('handles');
lines = {'function each = timed(depth, verb)'
         'if depth > 1, each = timed(depth - 1, verb); return; end'
         'timer = tic(); for call = 1:200, handles(verb, 0); end; each = toc(timer) / 200;'
         'end'};
clmem.internal.write_text(fullfile(folder, 'timed.m'), strjoin(lines', newline()));
addpath(folder);

for verb = {'nothing', 'work'}
    for depth = [1 5 20]
        seconds = zeros(31, 2);
        for trial = 1:size(seconds, 1)
            for on = [false true]
                clmem.follow(on);
                seconds(trial, 1 + on) = timed(depth, verb{1});
            end
        end
        each = 1e6 * median(seconds);
        fprintf('%-7s %2d frames deep: %5.1f us, and %5.1f us more when followed\n', ...
                verb{1}, depth, each(1), diff(each));
    end
end
clear('handles');
rmpath(folder);
