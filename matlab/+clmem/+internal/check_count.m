function check_count(count, least, most, usage)
    % CHECK_COUNT Like narginchk, but the error has clmem's identifier and shows how to call the function.
    if count < least || count > most
        error('clmem:badArgument', 'Wrong number of arguments. Write %s.', usage);
    end
end
