function text = decode(bytes)
    % DECODE The gateway's UTF-8 as text.
    if clmem.internal.is_octave()
        text = char(bytes);
    else
        text = native2unicode(bytes, 'UTF-8');
    end
end
