function value = text(value, what)
    % TEXT A char row from a char row or a string scalar. WHAT names the argument in the error.
    if isstring(value) && isscalar(value) && ~ismissing(value)
        value = char(value);
    end
    if ~ischar(value) || ~(isrow(value) || isempty(value))
        error('clmem:badArgument', '%s must be one piece of text.', what);
    end
    value = reshape(value, 1, []);
end
