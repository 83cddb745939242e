package dev.agentquota.replay;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;

/**
 * The messages of one session of a trace. Each prompt repeats the previous prompt's messages that are within its cached
 * tokens, and appends one new message of 3 to 5 bytes per token.
 */
final class SyntheticConversation {
    /** The trace records shared prefixes only in whole blocks of this size. */
    private static final int CACHE_BLOCK_TOKENS = 64;

    private static final byte[] FILLER_BYTES = " ".repeat(8192).getBytes(UTF_8);

    /** @param cumulativeTokens the prompt's token count through the end of this message */
    private record Message(long id, int cumulativeTokens, int byteCount) {}

    private final SplittableRandom random;
    private final List<Message> messages = new ArrayList<>();

    SyntheticConversation(SplittableRandom random) {
        this.random = random;
    }

    void appendTurn(int inputTokens, int cachedTokens) {
        messages.removeIf(
                message -> message.cumulativeTokens >= Math.min(inputTokens, cachedTokens + CACHE_BLOCK_TOKENS));
        int newTokens = inputTokens - (messages.isEmpty() ? 0 : messages.getLast().cumulativeTokens);
        messages.add(new Message(random.nextLong(), inputTokens, (int) (newTokens * random.nextDouble(3, 5))));
    }

    /** @param extraMembers further members of the request, each followed by a comma */
    void writeRequestBody(String extraMembers, OutputStream out) throws IOException {
        out.write(("{\"model\":\"m\"," + extraMembers + "\"messages\":[").getBytes(UTF_8));
        String separator = "";
        for (Message message : messages) {
            out.write((separator + "{\"content\":\"" + message.id).getBytes(UTF_8));
            for (int remainingBytes = message.byteCount; remainingBytes > 0; remainingBytes -= FILLER_BYTES.length) {
                out.write(FILLER_BYTES, 0, Math.min(remainingBytes, FILLER_BYTES.length));
            }
            out.write("\"}".getBytes(UTF_8));
            separator = ",";
        }
        out.write("]}".getBytes(UTF_8));
    }
}
