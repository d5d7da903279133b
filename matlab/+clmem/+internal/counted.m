function text = counted(count, kind)
    % COUNTED '1 kernel', '2.5 SVM allocations'.
    noun = strrep(strrep(strrep(kind, 'svm', 'SVM allocation'), 'sub_', 'sub-'), '_', ' ');
    text = sprintf('%.10g %s', round(100 * count) / 100, noun);
    if abs(count) ~= 1
        text = [text 's'];
    end
end
