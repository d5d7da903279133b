function [rows, amounts] = align(snapshots)
    % ALIGN Every row that is in any of the snapshots, in its latest form.
    %   AMOUNTS(row, snapshot, :) is its count, bytes and references, or zeros where it is absent.
    rows = snapshots{end}.holdings(:);
    amounts = zeros(numel(rows), numel(snapshots), 3);
    for k = numel(snapshots):-1:1
        own = snapshots{k}.holdings(:);
        if isempty(own)
            continue
        end
        [is_known, at] = ismember({own.key}, {rows.key});
        if ~all(is_known)
            at(~is_known) = numel(rows) + (1:sum(~is_known));
            rows = [rows; own(~is_known)]; %#ok<AGROW>
        end
        amounts(at, k, :) = reshape([own.count, own.bytes, own.references], [], 1, 3);
    end
end
