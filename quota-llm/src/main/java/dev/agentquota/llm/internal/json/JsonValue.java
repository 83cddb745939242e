package dev.agentquota.llm.internal.json;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * The value that a scanner has just read. Only a prefix of a string or literal is stored. The scanner reuses the
 * instance.
 */
public final class JsonValue {
    /** A literal is a number, {@code true}, {@code false}, {@code null} or any other unquoted token. */
    public enum Type {
        STRING,
        LITERAL,
        OBJECT,
        ARRAY
    }

    private static final int MAX_PREFIX_BYTES = 200;
    private static final long MAX_COUNT = 10_000_000_000L;
    private static final Pattern NUMBER_PATTERN = Pattern.compile("\\d+(\\.\\d+)?([eE][+-]?\\d+)?");
    private static final Pattern ESCAPE_PATTERN = Pattern.compile("\\\\(?:u(\\p{XDigit}{4})|(.))");

    final byte[] prefix = new byte[MAX_PREFIX_BYTES];
    int prefixLength;
    Type type = Type.LITERAL;
    long startOffset;
    long endOffset;
    int depth;
    boolean hasKeys;

    @Nullable
    CharacterCounter characterCounter;

    JsonValue() {}

    private static String decodeEscape(String letter) {
        int index = "bfnrt".indexOf(letter);
        return index < 0 ? letter : "\b\f\n\r\t".substring(index, index + 1);
    }

    void appendBytes(byte[] bytes, int from, int to) {
        if (characterCounter != null) {
            characterCounter.countBytes(bytes, from, to);
        }
        int count = Math.min(to - from, MAX_PREFIX_BYTES - prefixLength);
        System.arraycopy(bytes, from, prefix, prefixLength, count);
        prefixLength += count;
    }

    public Type getType() {
        return type;
    }

    /** Returns the offset of the first byte in the scanned input. */
    public long getStartOffset() {
        return startOffset;
    }

    /** Returns the offset after the last byte. */
    public long getEndOffset() {
        return endOffset;
    }

    /** Returns the encoded length in bytes, excluding the quotes of a string. */
    public long getLength() {
        return endOffset - startOffset - (type == Type.STRING ? 2 : 0);
    }

    /** Returns the number of enclosing objects and arrays. */
    public int getDepth() {
        return depth;
    }

    /** Returns whether this string or literal equals {@code text}, which must be ASCII. */
    public boolean equalsText(String text) {
        if (prefixLength != text.length()) {
            return false;
        }
        for (int i = 0; i < prefixLength; i++) {
            if (prefix[i] != text.charAt(i)) {
                return false;
            }
        }
        return true;
    }

    /** Returns the stored prefix with its escape sequences decoded. */
    public String getText() {
        String text = new String(prefix, 0, prefixLength, UTF_8);
        return text.indexOf('\\') < 0
                ? text
                : ESCAPE_PATTERN
                        .matcher(text)
                        .replaceAll(escape -> Matcher.quoteReplacement(
                                escape.group(1) == null
                                        ? decodeEscape(escape.group(2))
                                        : Character.toString(Integer.parseInt(escape.group(1), 16))));
    }

    /** Parses a quoted or unquoted number. Returns 0 for a negative number or any other value. */
    public long parseCount() {
        long count = 0;
        for (int i = 0; i < prefixLength; i++) {
            if (prefix[i] < '0' || prefix[i] > '9') {
                return i > 0 && NUMBER_PATTERN.matcher(getText()).matches()
                        ? Math.min(MAX_COUNT, (long) Double.parseDouble(getText()))
                        : 0;
            }
            count = Math.min(MAX_COUNT, count * 10 + (prefix[i] - '0'));
        }
        return count;
    }

    /** Parses a quoted or unquoted number. The result is at most {@code max}, and -1 for a negative number or any other value. */
    public double parseDecimal(double max) {
        String text = getText();
        return NUMBER_PATTERN.matcher(text).matches() ? Math.min(max, Double.parseDouble(text)) : -1;
    }

    /** Returns the code points of a string. The scanner must {@linkplain JsonScanner#enableCharacterCounting count} them. */
    public long getCharacterCount() {
        return requireNonNull(characterCounter).getCount();
    }

    public boolean isNonEmptyString() {
        return type == Type.STRING && getLength() > 0;
    }

    public boolean isEmptyObject() {
        return type == Type.OBJECT && !hasKeys;
    }

    public boolean prefixContainsSpace() {
        return ByteArrayOperations.indexOf(prefix, 0, prefixLength, ' ') < prefixLength;
    }

    /** Mixes the length and the stored prefix into {@code hash}. */
    public long mixIntoHash(long hash) {
        return ByteArrayOperations.mixHash(ByteArrayOperations.mixHash(hash, getLength()), prefix, prefixLength);
    }
}
