function shell(words, failure)
    % SHELL Run a command whose arguments are WORDS. If it fails, the error has FAILURE and the command's output.
    quoted = cellfun(@(word) ['''' strrep(word, '''', '''\''''') ''''], words, 'UniformOutput', false);
    [status, output] = system([strjoin(quoted, ' ') ' 2>&1']);
    if status ~= 0
        error('clmem:compileFailed', '%s:\n%s', failure, strtrim(output));
    end
    fprintf('%s', output);
end
