package dev.agentquota.llm.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A stream that arrives one byte at a time uses no template, so it is the reference for one that arrives whole. */
class EventTemplateTest {
    private static final List<String> TEXTS = List.of(
            "",
            "Hi",
            "A longer piece of output",
            "\\'",
            "\\\\",
            "é🙂",
            "priority",
            "flex",
            "error",
            "x','finish_reason':'stop",
            "x'},'usage':{'prompt_tokens':7,'output_tokens':9},'y':{'z':'",
            "unterminated\\");

    private static byte[] toJsonBytes(String text) {
        return text.replace('\'', '"').getBytes(UTF_8);
    }

    private static List<Object> parseStream(String url, List<byte[]> events, int chunkSize) {
        ResponseReport report = new ResponseReport();
        ResponseParser parser = new ResponseParser(ModelEndpoint.of(url), true, report);
        List<Object> states = new ArrayList<>();
        for (byte[] event : events) {
            for (int i = 0; i < event.length; ) {
                i = parser.parseChunk(event, i, Math.min(event.length, i + chunkSize));
            }
            BillableUsage usage = report.computeUsage(ModelOperation.CHAT, BillableUsage.NONE, false);
            states.add(List.of(
                    usage.getTotalInput(),
                    usage.getTotalOutput(),
                    report.isFinished(),
                    report.resolveTiers(PriceTiers.STANDARD),
                    parser.getErrorText(),
                    parser.isAtEndOfUsageChunk()));
        }
        return states;
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            /v1/chat/completions | {'service_tier':'%s','created':%d,'choices':[{'delta':{'content':'%s'},'finish_reason':null}],'obfuscation':'%s'}
            /v1/responses        | {'type':'%s', 'sequence_number': %d, 'delta': '%s', 'item_id': '%s'}
            /v1/messages         | {'type':'%s','index':%d,'delta':{'text':'%s','thinking':'%s'}}
            """)
    void templateDoesNotChangeResult(String path, String format) {
        Random random = new Random(24);
        for (int i = 0; i < 300; i++) {
            List<byte[]> events = new ArrayList<>();
            for (int j = 0; j < 20; j++) {
                String[] texts =
                        random.ints(3, 0, TEXTS.size()).mapToObj(TEXTS::get).toArray(String[]::new);
                String data = format.formatted(
                        random.nextInt(6) == 0 ? texts[0] : "flex", random.nextInt(200), texts[1], texts[2]);
                events.add(toJsonBytes("data: " + data + "\n\n"));
            }

            assertThat(parseStream("http://localhost" + path, events, 10_000))
                    .isEqualTo(parseStream("http://localhost" + path, events, 1));
        }
    }

    @Test
    void matchesEventWithOtherTextAndIgnoredValues() {
        BitSet textOffsets = new BitSet();
        textOffsets.set("{'n':9,'delta':".length());
        EventTemplate template =
                new EventTemplate(toJsonBytes("{'n':9,'delta':'Hi','pad':'x'}"), textOffsets, new BitSet());
        ResponseReport report = new ResponseReport();
        byte[] similar = toJsonBytes("{'n':10,'delta':'Twelve bytes','pad':''}");
        byte[] different = toJsonBytes("{'n':10,'usage':'Twelve bytes','pad':''}");

        assertThat(template.tryRecordOutput(similar, 0, similar.length, report)).isTrue();
        assertThat(template.tryRecordOutput(different, 0, different.length, report))
                .isFalse();
        assertThat(report.computeUsage(ModelOperation.CHAT, BillableUsage.NONE, false)
                        .getTotalOutput())
                .isEqualTo(3);
    }
}
