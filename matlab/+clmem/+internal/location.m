function place = location(stack)
    % LOCATION 'solve.m:12' for the innermost frame of STACK that has a file, or else 'the prompt'.
    place = 'the prompt';
    for k = 1:numel(stack)
        if ~isempty(stack(k).file)
            place = sprintf('%s:%d', clmem.internal.file_name(stack(k).file), abs(stack(k).line));
            return
        end
    end
end
