package dev.agentquota.internal.export;

import dev.agentquota.internal.support.MessageText;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Parses one line of strict JSON (RFC 8259) into maps, lists, strings, decimals and booleans. It rejects duplicate names
 * and exponents, and omits members that are null.
 */
final class JsonLineParser {
    private static final int MAX_DEPTH = 8;
    private static final int MAX_NUMBER_LENGTH = 40;

    private final String text;
    private int index;

    private JsonLineParser(String text) {
        this.text = text;
    }

    /** Throws {@link IllegalArgumentException} unless {@code line} is exactly one object. */
    static JsonFields parseLine(String line) {
        JsonLineParser parser = new JsonLineParser(line);
        JsonFields fields = parser.parseObject(0);
        parser.skipWhitespace();
        if (parser.index < line.length()) {
            throw parser.createSyntaxError("the end of the line");
        }
        return fields;
    }

    private @Nullable Object parseValue(int depth) {
        if (depth > MAX_DEPTH) {
            throw createSyntaxError("at most " + MAX_DEPTH + " levels of nesting");
        }
        skipWhitespace();
        return switch (peekChar()) {
            case '{' -> parseObject(depth);
            case '[' -> parseArray(depth);
            case '"' -> parseString();
            case 't' -> parseLiteral("true", true);
            case 'f' -> parseLiteral("false", false);
            case 'n' -> parseLiteral("null", null);
            default -> parseNumber();
        };
    }

    private JsonFields parseObject(int depth) {
        Map<String, Object> members = new HashMap<>();
        expectChar('{');
        if (!acceptChar('}')) {
            do {
                String name = parseString();
                expectChar(':');
                Object value = parseValue(depth + 1);
                if (value != null && members.put(name, value) != null) {
                    throw createSyntaxError("the name " + MessageText.quote(name) + " only once");
                }
            } while (acceptChar(','));
            expectChar('}');
        }
        return new JsonFields(members);
    }

    private List<@Nullable Object> parseArray(int depth) {
        List<@Nullable Object> elements = new ArrayList<>();
        expectChar('[');
        if (!acceptChar(']')) {
            do {
                elements.add(parseValue(depth + 1));
            } while (acceptChar(','));
            expectChar(']');
        }
        return elements;
    }

    private String parseString() {
        expectChar('"');
        StringBuilder value = new StringBuilder();
        for (char next = peekChar(); next != '"'; next = peekChar()) {
            if (next < ' ') {
                throw createSyntaxError("a closing quote");
            }
            index++;
            value.append(next == '\\' ? parseEscape() : next);
        }
        index++;
        return value.toString();
    }

    private char parseEscape() {
        int escapeIndex = "\"\\/bfnrt".indexOf(peekChar());
        if (escapeIndex >= 0) {
            index++;
            return "\"\\/\b\f\n\r\t".charAt(escapeIndex);
        }
        if (peekChar() != 'u'
                || index + 5 > text.length()
                || !text.substring(index + 1, index + 5).chars().allMatch(HexFormat::isHexDigit)) {
            throw createSyntaxError("an escape sequence");
        }
        index += 5;
        return (char) HexFormat.fromHexDigits(text, index - 4, index);
    }

    private @Nullable Boolean parseLiteral(String literal, @Nullable Boolean value) {
        if (!text.startsWith(literal, index)) {
            throw createSyntaxError(literal);
        }
        index += literal.length();
        return value;
    }

    private BigDecimal parseNumber() {
        int startIndex = index;
        index += peekChar() == '-' ? 1 : 0;
        if (peekChar() == '0') {
            index++;
        } else {
            skipDigits();
        }
        if (peekChar() == '.') {
            index++;
            skipDigits();
        }
        if (index - startIndex > MAX_NUMBER_LENGTH) {
            throw createSyntaxError("a number of at most " + MAX_NUMBER_LENGTH + " characters");
        }
        return new BigDecimal(text.substring(startIndex, index));
    }

    private void skipDigits() {
        int startIndex = index;
        while (peekChar() >= '0' && peekChar() <= '9') {
            index++;
        }
        if (index == startIndex) {
            throw createSyntaxError("a value");
        }
    }

    private void expectChar(char expected) {
        if (!acceptChar(expected)) {
            throw createSyntaxError("'" + expected + "'");
        }
    }

    private boolean acceptChar(char expected) {
        skipWhitespace();
        boolean matches = peekChar() == expected;
        index += matches ? 1 : 0;
        return matches;
    }

    private void skipWhitespace() {
        while (peekChar() == ' ' || peekChar() == '\t') {
            index++;
        }
    }

    /** Returns 0 at the end of the line. */
    private char peekChar() {
        return index < text.length() ? text.charAt(index) : 0;
    }

    private IllegalArgumentException createSyntaxError(String expected) {
        return new IllegalArgumentException("expected " + expected + " at column " + (index + 1));
    }
}
