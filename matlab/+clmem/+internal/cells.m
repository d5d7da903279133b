function list = cells(list)
    % CELLS A JSON list of strings as a cell column. jsondecode makes [] of an empty one.
    if isempty(list)
        list = cell(0, 1);
    end
end
