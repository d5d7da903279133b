function bytes = encode(text)
    % ENCODE Text as UTF-8 for the gateway. Octave's characters are those bytes already.
    if clmem.internal.is_octave()
        bytes = uint8(text);
    else
        bytes = unicode2native(text, 'UTF-8');
    end
end
