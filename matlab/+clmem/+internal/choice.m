function chosen = choice(value, choices, what)
    % CHOICE The one of CHOICES that VALUE names, in any letter case. The error lists them all.
    given = ['this ' class(value)];
    if (ischar(value) && isrow(value)) || (isstring(value) && isscalar(value) && ~ismissing(value))
        match = strcmpi(strtrim(char(value)), choices);
        if any(match)
            chosen = choices{match};
            return
        end
        given = ['''' char(value) ''''];
    end
    error('clmem:badOption', '%s cannot be %s. The choices are ''%s''.', what, given, strjoin(choices, ''', '''));
end
