function list = records(list, fields)
    % RECORDS A JSON list of objects as a struct column, so that {list.field} works on an empty one too.
    if isempty(list)
        list = cell2struct(cell(numel(fields), 0), fields, 1);
    end
end
