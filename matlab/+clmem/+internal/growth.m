function result = growth(snapshots)
    % GROWTH Tell set-up from growth, in snapshots taken before the first call and after each call.
    [rows, amounts] = clmem.internal.align(snapshots);
    calls = numel(snapshots) - 1;
    is_growing = false(numel(rows), 1);
    is_unclear = false(numel(rows), 1);
    rates = zeros(numel(rows), 1, 3);
    for k = 1:numel(rows)
        for measure = 1:3
            [rates(k, 1, measure), is_doubtful] = rate_of(amounts(k, 2:end, measure));
            is_unclear(k) = is_unclear(k) || is_doubtful;
        end
        is_growing(k) = any(rates(k, 1, :) > 0);
    end
    is_unclear = is_unclear & ~is_growing;
    is_kept = reshape(strcmp({rows.state}, 'kept'), [], 1);
    added = amounts(:, end, :) - amounts(:, 1, :);
    per_call = clmem.internal.with_amounts(rows, rates);
    in_all = clmem.internal.with_amounts(rows, added);

    result = struct('verdict', 'clean', 'calls', calls);
    result.leaks = clmem.internal.largest_first(per_call(is_growing & ~is_kept));
    result.cached = clmem.internal.largest_first(per_call(is_growing & is_kept));
    result.unclear = clmem.internal.largest_first(in_all(is_unclear & ~is_kept));
    result.setup = clmem.internal.largest_first(in_all(~is_growing & (is_kept | ~is_unclear) & added(:, 1, 1) > 0));
    [result.per_call, result.bytes_per_call] = clmem.internal.tally(result.leaks);
    if ~isempty(result.leaks)
        result.verdict = 'leak';
    elseif ~isempty(result.unclear)
        result.verdict = 'unclear';
    elseif isequal(snapshots{1}.totals.created, snapshots{end}.totals.created)
        result.verdict = 'unseen';
    end
end

function [rate, is_doubtful] = rate_of(levels)
    % LEVELS are those after each call, so the first call's set-up plays no part. Only new highs
    % count: a cache that fills, or that is emptied now and then, stops making them.
    highs = cummax(levels);
    rises = highs(2:end) - highs(1:end - 1);
    rate = 0;
    is_doubtful = any(rises(floor(end / 2) + 1:end)) && levels(end) > levels(1);
    if is_doubtful && nnz(rises) > 1 && levels(end) == highs(end)
        rate = (levels(end) - levels(1)) / numel(rises);
    end
end
