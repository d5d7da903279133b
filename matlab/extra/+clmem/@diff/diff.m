function result = diff(varargin)
    % DIFF What changed between two snapshots.
    %   CLMEM.DIFF(BEFORE, AFTER) prints what was added and freed, by line of code. AFTER is now if
    %   you leave it out.
    %
    %   D = CLMEM.DIFF(...) returns a plain struct. Each number is AFTER minus BEFORE:
    %     seconds, live_bytes
    %     live, created   numbers of objects: live.context, live.buffer, ...
    %     holdings        the rows of CLMEM.SNAPSHOT whose count, bytes or references changed
    %
    %   Example:
    %     before = clmem.snapshot;
    %     % ... run your code ...
    %     d = clmem.diff(before, clmem.snapshot);
    %     assert(d.live.context == 0);
    %
    %   See also CLMEM.SNAPSHOT, CLMEM.WATCH.
    clmem.internal.check_count(nargin, 1, 2, 'clmem.diff(before) or clmem.diff(before, after)');
    if nargin < 2
        varargin{2} = clmem.snapshot();
    end
    try
        change = subtract(varargin{:});
    catch
        error('clmem:badArgument', 'The arguments of clmem.diff must be results of clmem.snapshot.');
    end
    if varargin{1}.pid ~= varargin{2}.pid
        error('clmem:badArgument', 'The two snapshots come from different sessions, so their rows do not match.');
    end
    if nargout > 0
        result = change;
    else
        show(change, varargin{2}.caveats);
    end
end

function change = subtract(before, after)
    assert(isscalar(before) && isscalar(after) && isscalar(before.pid) && isscalar(after.pid));
    change.seconds = after.seconds - before.seconds;
    change.live_bytes = after.totals.live_bytes - before.totals.live_bytes;
    for kind = fieldnames(after.totals.live)'
        change.live.(kind{1}) = after.totals.live.(kind{1}) - before.totals.live.(kind{1});
        change.created.(kind{1}) = after.totals.created.(kind{1}) - before.totals.created.(kind{1});
    end
    [rows, amounts] = clmem.internal.align({before, after});
    rows = clmem.internal.with_amounts(rows, amounts(:, 2, :) - amounts(:, 1, :));
    change.holdings = clmem.internal.largest_first(rows([rows.count] | [rows.bytes] | [rows.references]));
end

function show(change, caveats)
    most = 12;
    rows = merge_alike(change.holdings);
    if isempty(rows)
        fprintf('clmem: no change in what is alive\n');
    else
        fprintf('clmem: live memory changed by %s in %.3g s\n', clmem.internal.bytes(change.live_bytes), ...
                change.seconds);
    end
    notes = struct('held', '', 'kept', ', kept by clmem', 'pinned', ', released but pinned');
    for k = 1:min(numel(rows), most)
        amount = clmem.internal.amount(rows(k));
        if amount(1) ~= '-'
            amount = ['+' amount]; %#ok<AGROW>
        end
        fprintf('  %s%s, made at %s\n', amount, notes.(rows(k).state), clmem.internal.origin(rows(k)));
    end
    if numel(rows) > most
        fprintf('  and %d more rows, in the struct that clmem.diff returns\n', numel(rows) - most);
    end
    for k = 1:numel(caveats)
        fprintf('  this is %s\n', caveats{k});
    end
end

function merged = merge_alike(rows)
    % Rows that differ only in their context would print the same.
    if isempty(rows)
        merged = rows;
        return
    end
    [~, first, alike] = unique(strcat({rows.kind}, {rows.state}, {rows.site}, {rows.mex}));
    sums = @(field) accumarray(alike(:), [rows.(field)]');
    merged = clmem.internal.with_amounts(rows(first), cat(3, sums('count'), sums('bytes'), sums('references')));
    merged = clmem.internal.largest_first(merged([merged.count] | [merged.bytes] | [merged.references]));
end
