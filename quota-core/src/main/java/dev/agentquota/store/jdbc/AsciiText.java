package dev.agentquota.store.jdbc;

import java.util.HexFormat;

/**
 * Encodes text for storage as printable ASCII, escaping any other UTF-16 code unit as a backslash and four hexadecimal
 * digits. No database encoding can then alter or reject it; PostgreSQL rejects NUL, and every driver an unpaired
 * surrogate.
 */
final class AsciiText {
    private static final char ESCAPE = '\\';

    private AsciiText() {}

    static String encode(String text) {
        int plainPrefixLength = 0;
        while (plainPrefixLength < text.length() && isPlain(text.charAt(plainPrefixLength))) {
            plainPrefixLength++;
        }
        if (plainPrefixLength == text.length()) {
            return text;
        }
        StringBuilder encoded = new StringBuilder();
        for (int i = 0; i < text.length(); i++) {
            char codeUnit = text.charAt(i);
            if (isPlain(codeUnit)) {
                encoded.append(codeUnit);
            } else {
                encoded.append(ESCAPE).append(HexFormat.of().toHexDigits(codeUnit));
            }
        }
        return encoded.toString();
    }

    private static boolean isPlain(char codeUnit) {
        return codeUnit >= ' ' && codeUnit <= '~' && codeUnit != ESCAPE;
    }

    static String decode(String encoded) {
        if (encoded.indexOf(ESCAPE) < 0) {
            return encoded;
        }
        StringBuilder text = new StringBuilder();
        for (int i = 0; i < encoded.length(); ) {
            char codeUnit = encoded.charAt(i++);
            if (codeUnit == ESCAPE) {
                codeUnit = (char) HexFormat.fromHexDigits(encoded, i, i + 4);
                i += 4;
            }
            text.append(codeUnit);
        }
        return text.toString();
    }
}
