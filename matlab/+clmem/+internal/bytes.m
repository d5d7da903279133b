function [text, unit, scale] = bytes(count)
    % BYTES '1.5 MiB', with its unit and the bytes in that unit.
    units = {'B', 'KiB', 'MiB', 'GiB', 'TiB'};
    power = sum(abs(count) >= 1024.^(1:4));
    unit = units{power + 1};
    scale = 1024^power;
    text = sprintf('%g %s', round(10 * count / scale) / 10, unit);
end
