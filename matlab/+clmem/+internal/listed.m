function text = listed(items)
    % LISTED 'a, b and c', or 'nothing'.
    if isempty(items)
        text = 'nothing';
    elseif isscalar(items)
        text = items{1};
    else
        text = [strjoin(items(1:end - 1), ', ') ' and ' items{end}];
    end
end
