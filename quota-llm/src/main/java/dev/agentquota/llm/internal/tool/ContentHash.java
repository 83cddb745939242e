package dev.agentquota.llm.internal.tool;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/**
 * 64-bit hashes of arguments and results. The hash of arguments ignores JSON white space and the order of an object's
 * members, which a model varies between otherwise identical calls: each object's hash is the sum of its members' hashes.
 */
final class ContentHash {
    /** Deeper values are hashed as written. */
    private static final int MAX_DEPTH = 32;

    private final String json;
    private int position;

    private ContentHash(String json) {
        this.json = json;
    }

    static long hashCall(String toolName, @Nullable Object arguments) {
        return mixHash(
                toolName.hashCode(),
                arguments instanceof String json ? new ContentHash(json).readSequence(0) : hashValue(arguments, 0));
    }

    /** Combines two 32-bit hashes that the JVM computes with vector instructions, because results can be large. */
    static long hashText(String text) {
        CRC32C checksum = new CRC32C();
        checksum.update(text.getBytes(UTF_8));
        return ((long) text.hashCode() << Integer.SIZE) | checksum.getValue();
    }

    private static long hashValue(@Nullable Object value, int depth) {
        long hash = 0;
        if (value instanceof Map<?, ?> members && depth < MAX_DEPTH) {
            for (Map.Entry<?, ?> member : members.entrySet()) {
                hash += mixHash(hashValue(member.getKey(), depth + 1), hashValue(member.getValue(), depth + 1));
            }
            return mixHash(hash, '{');
        }
        if (value instanceof List<?> elements && depth < MAX_DEPTH) {
            for (Object element : elements) {
                hash = mixHash(hash, hashValue(element, depth + 1));
            }
            return mixHash(hash, '[');
        }
        return mixHash(hashText(String.valueOf(value)), value instanceof String ? '"' : ' ');
    }

    /** Hashes the members of an object, after its opening brace. */
    private long readObject(int depth) {
        long sum = 0;
        do {
            sum += readSequence(depth);
        } while (position < json.length() && json.charAt(position++) == ',');
        return sum;
    }

    /** Hashes text in order, up to the end of the enclosing object's member. Malformed JSON gets a hash too. */
    private long readSequence(int depth) {
        long hash = 1;
        int bracketDepth = 0;
        boolean isInString = false;
        for (; position < json.length(); position++) {
            char symbol = json.charAt(position);
            if (symbol == '"') {
                isInString = !isInString;
            } else if (isInString) {
                if (symbol == '\\' && position + 1 < json.length()) {
                    hash = mixHash(hash, json.charAt(++position));
                }
            } else if (symbol <= ' ') {
                continue;
            } else if (symbol == '{' && depth < MAX_DEPTH) {
                position++;
                hash = mixHash(hash, readObject(depth + 1));
                position--;
            } else if (symbol == '[' || symbol == '{') {
                bracketDepth++;
            } else if (bracketDepth > 0 && (symbol == ']' || symbol == '}')) {
                bracketDepth--;
            } else if (depth > 0 && bracketDepth == 0 && (symbol == ',' || symbol == '}')) {
                break;
            }
            hash = mixHash(hash, symbol);
        }
        return hash;
    }

    private static long mixHash(long hash, long value) {
        long mixed = (Long.rotateLeft(hash, 23) + value) * 0x9E3779B97F4A7C15L;
        return mixed ^ (mixed >>> 29);
    }
}
