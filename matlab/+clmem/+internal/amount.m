function text = amount(row)
    % AMOUNT '2 buffers (8 MiB)' for a row of changes, which may be in bytes or references alone.
    if row.count ~= 0
        text = clmem.internal.counted(row.count, row.kind);
        if row.bytes ~= 0
            text = sprintf('%s (%s)', text, clmem.internal.bytes(row.bytes));
        end
    elseif row.bytes ~= 0
        text = sprintf('%s in the size of a %s', clmem.internal.bytes(row.bytes), row.kind);
    else
        text = sprintf('%s to the same %s', clmem.internal.counted(row.references, 'reference'), row.kind);
    end
end
