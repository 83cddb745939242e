package dev.agentquota.actuate;

import java.util.List;
import java.util.NoSuchElementException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Resolves a URL path segment to a quota name. Servers reject some characters in a path even when percent-encoded, so a
 * tilde matches any of them, and a tilde with a hex code, as in {@code a~2Fb}, matches exactly that character.
 */
final class QuotaPaths {
    private static final Pattern RESERVED_CHARACTER = Pattern.compile("[/\\\\;%]");
    private static final Pattern TILDE_ESCAPE = Pattern.compile("(?i)~(2F|5C|3B|25|7E|2E)");

    private QuotaPaths() {}

    static String resolveName(String selector, List<String> names) {
        String decoded = TILDE_ESCAPE
                .matcher(selector)
                .replaceAll(
                        escape -> Matcher.quoteReplacement(Character.toString(Integer.parseInt(escape.group(1), 16))));
        if (names.contains(decoded) || names.contains(selector)) {
            return names.contains(decoded) ? decoded : selector;
        }
        List<String> candidates = names.stream()
                .filter(name -> RESERVED_CHARACTER.matcher(name).replaceAll("~").equals(selector))
                .toList();
        if (candidates.size() > 1) {
            throw new IllegalArgumentException("'" + selector + "' could be any of " + candidates
                    + ". Write ~2F for /, ~5C for \\, ~3B for ;, ~25 for % and ~7E for ~");
        }
        if (candidates.isEmpty()) {
            throw new NoSuchElementException(
                    "There is no quota '" + selector + "'" + (names.size() <= 20 ? ". The quotas are " + names : ""));
        }
        return candidates.get(0);
    }
}
