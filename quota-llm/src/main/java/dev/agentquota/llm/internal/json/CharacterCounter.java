package dev.agentquota.llm.internal.json;

/** Counts the code points of a JSON string from its UTF-8 bytes, in chunks that may split a character or an escape. */
final class CharacterCounter {
    private static final int UNICODE_ESCAPE_DIGITS = 4;

    private long count;
    private boolean afterBackslash;
    private int remainingDigits;
    private int codeUnit;

    void reset() {
        count = 0;
        afterBackslash = false;
        remainingDigits = 0;
    }

    void countBytes(byte[] bytes, int from, int to) {
        for (int i = from; i < to; i++) {
            byte current = bytes[i];
            if (remainingDigits > 0) {
                codeUnit = codeUnit * 16 + Character.digit(current, 16);
                if (--remainingDigits == 0 && Character.isLowSurrogate((char) codeUnit)) {
                    count--;
                }
            } else if (afterBackslash) {
                afterBackslash = false;
                remainingDigits = current == 'u' ? UNICODE_ESCAPE_DIGITS : 0;
                codeUnit = 0;
            } else if ((current & 0xC0) != 0x80) {
                count++;
                afterBackslash = current == '\\';
            }
        }
    }

    long getCount() {
        return count;
    }
}
