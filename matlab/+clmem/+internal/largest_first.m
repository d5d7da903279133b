function rows = largest_first(rows)
    % LARGEST_FIRST Sort rows of a snapshot: contexts, which cost most on a GPU, then by bytes and by count.
    rows = rows(:);
    if numel(rows) > 1
        [~, order] = sortrows(-[strcmp({rows.kind}, 'context'); abs([rows.bytes]); abs([rows.count])]');
        rows = rows(order);
    end
end
