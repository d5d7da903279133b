function text = inventory(counts, bytes)
    % INVENTORY '1 context and 2 buffers (8 MiB)', from a struct of counts by kind.
    kinds = fieldnames(counts)';
    kinds = kinds(cellfun(@(kind) counts.(kind) > 0, kinds));
    text = clmem.internal.listed(cellfun(@(kind) clmem.internal.counted(counts.(kind), kind), kinds, ...
                                         'UniformOutput', false));
    if bytes > 0 && isempty(kinds)
        text = clmem.internal.bytes(bytes);
    elseif bytes > 0
        text = sprintf('%s (%s)', text, clmem.internal.bytes(bytes));
    end
end
