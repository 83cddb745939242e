package dev.agentquota.store.file;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.local.StateId;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Encodes record names: a letter for the kind, followed by parts, each as its length, a colon and its text, or a dash
 * for null. Any text is therefore a valid part, and records with the same leading parts are adjacent. The
 * contributors' guide lists the parts and the value of each kind.
 */
final class RecordNames {
    static final char ALERT = 'a';
    static final char BUDGETS = 'b';
    static final char FORMAT_1_CREDIT = 'c';
    static final char FIRST_DAY = 'd';
    static final char RESET_COUNT = 'e';
    static final char LOG_HEAD = 'h';
    static final char IDEMPOTENCY = 'i';
    static final char CHECKPOINT = 'j';
    static final char KEY_INDEX = 'k';
    static final char FORMAT_1_TOTAL = 'l';
    static final char MONTHLY_TOTAL = 'm';
    static final char SHARED_ENTRY = 'n';
    static final char CREDIT_RECORD = 'p';
    static final char CREDIT_INDEX = 'q';
    static final char LOG_BLOCK = 'r';
    static final char DAILY_TOTAL = 't';
    static final char RESERVATION = 'v';

    /** Positions and days have 12 hexadecimal digits, so that text order equals numeric order. */
    static final long MAX_NUMBER = (1L << 48) - 1;

    private RecordNames() {}

    static String of(char kind, @Nullable String... parts) {
        return append(String.valueOf(kind), parts);
    }

    static String append(String prefix, @Nullable String... parts) {
        StringBuilder name = new StringBuilder(96).append(prefix);
        for (String part : parts) {
            if (part == null) {
                name.append('-');
            } else {
                name.append(part.length()).append(':').append(part);
            }
        }
        return name.toString();
    }

    /** Appends a key as two parts, split before its first slash, so that a tenant's users are adjacent to the tenant. */
    static String appendKey(String prefix, String key) {
        String head = getKeyHead(key);
        return append(prefix, head, key.substring(head.length()));
    }

    static String getKeyHead(String key) {
        int slashIndex = key.indexOf('/');
        return slashIndex < 0 ? key : key.substring(0, slashIndex);
    }

    static String formatNumber(long number) {
        return HexFormat.of().toHexDigits(Math.clamp(number, 0, MAX_NUMBER)).substring(4);
    }

    static long parseNumber(String part) {
        return Long.parseLong(part, 16);
    }

    /** Like {@link #parseParts}, for a name with no null part. */
    static List<String> parseTexts(String name) {
        return parseParts(name).stream().map(part -> requireNonNull(part)).toList();
    }

    static String ofState(StateId id) {
        return of(BUDGETS, id.quota(), id.key(), id.scope());
    }

    static StateId toStateId(String name) {
        List<@Nullable String> parts = parseParts(name);
        return new StateId(requireNonNull(parts.get(0)), requireNonNull(parts.get(2)), parts.get(1));
    }

    static List<@Nullable String> parseParts(String name) {
        List<@Nullable String> parts = new ArrayList<>(5);
        for (int offset = 1; offset < name.length(); ) {
            if (name.charAt(offset) == '-') {
                parts.add(null);
                offset++;
            } else {
                int start = name.indexOf(':', offset) + 1;
                offset = start + Integer.parseInt(name, offset, start - 1, 10);
                parts.add(name.substring(start, offset));
            }
        }
        return parts;
    }
}
