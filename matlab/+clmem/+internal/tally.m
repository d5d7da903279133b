function [counts, bytes] = tally(rows)
    % TALLY Add up rows of a snapshot: a struct with a count for every kind, and the bytes.
    totals = clmem.stats();
    for kind = fieldnames(totals.live)'
        counts.(kind{1}) = sum([rows(strcmp({rows.kind}, kind{1})).count]);
    end
    bytes = sum([rows.bytes]);
end
