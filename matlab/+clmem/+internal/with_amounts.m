function rows = with_amounts(rows, amounts)
    % WITH_AMOUNTS Give each row the count, bytes and references in AMOUNTS(row, 1, :).
    for k = 1:numel(rows)
        rows(k).count = amounts(k, 1, 1);
        rows(k).bytes = amounts(k, 1, 2);
        rows(k).references = amounts(k, 1, 3);
    end
end
