package dev.agentquota.internal.export;

import static org.assertj.core.api.Assertions.assertThat;

import com.code_intelligence.jazzer.junit.FuzzTest;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.Seeds;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.SplittableRandom;
import java.util.regex.Pattern;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.Test;

/** Any input is either imported or rejected with a clear error that changes nothing. */
class ImportFuzzTest {
    private static final List<String> TOKENS = List.of(
            "",
            "\"",
            "\\",
            "\\u12",
            "{",
            "}",
            "[",
            "]",
            ",",
            ":",
            "null",
            "true",
            "-",
            "0",
            "-1",
            "1e999999999",
            "0.0000000001",
            "99999999999999999999",
            "\"\"",
            "[]",
            "{}",
            "[".repeat(100),
            "\"x\"");
    private static final Pattern VALUE = Pattern.compile("\"[^\"]*\"|[-\\d.]+|true|false");
    private static final String EXPORT = createExport();

    private static Quotas startQuotas() {
        return Quotas.builder()
                .timeSource(new ManualTimeSource(Instant.parse("2027-01-10T00:00:00Z")))
                .quota("q", q -> q.perKeyRate("10 usd/month, 50 usd/h"))
                .build();
    }

    private static String createExport() {
        try (Quotas quotas = startQuotas()) {
            quotas.set("q", "max-wait", "5s", Duration.ofHours(1));
            quotas.credit("q", "acme", "20 usd", "pay-1");
            quotas.acquire(QuotaRequest.of("q").key("acme").cost("usd", 12)).close();
            return exportText(quotas);
        }
    }

    private static String exportText(Quotas quotas) {
        ByteArrayOutputStream output = new ByteArrayOutputStream();
        quotas.exportState(output);
        return output.toString(StandardCharsets.UTF_8);
    }

    /** Returns the error message, or null if the input was imported. */
    private static @Nullable String tryImport(byte[] input) {
        try (Quotas quotas = startQuotas()) {
            String emptyState = exportText(quotas);
            try {
                quotas.importState(new ByteArrayInputStream(input));
            } catch (IllegalArgumentException e) {
                assertThat(e).hasMessageStartingWith("Cannot import line ");
                assertThat(exportText(quotas)).isEqualTo(emptyState);
                return e.getMessage();
            }
            assertThat(quotas.balance("q", "acme", "usd").remaining()).isNotNegative();
            return null;
        }
    }

    private static @Nullable String tryImport(String text) {
        return tryImport(text.getBytes(StandardCharsets.UTF_8));
    }

    /** Replaces the trailer, so that a mutation reaches the validation behind the checksum. */
    private static String withValidChecksum(String export) {
        String body = export.substring(0, export.lastIndexOf('\n', export.length() - 2) + 1);
        CRC32C checksum = new CRC32C();
        checksum.update(body.replace("\n", "").getBytes(StandardCharsets.UTF_8));
        return body + "{\"type\":\"end\",\"checksum\":" + checksum.getValue() + "}\n";
    }

    @FuzzTest(maxDuration = "1m")
    void arbitraryBytes(byte[] input) {
        tryImport(input == null ? new byte[0] : input);
    }

    @Test
    void eachValueReplacedByEachToken() {
        VALUE.matcher(EXPORT)
                .results()
                .filter(value -> EXPORT.charAt(value.start() - 1) == ':')
                .forEach(value -> TOKENS.forEach(token -> tryImport(withValidChecksum(
                        EXPORT.substring(0, value.start()) + token + EXPORT.substring(value.end())))));
    }

    @Test
    void anyCorruptedByteIsRejected() {
        Seeds.of(300).forEach(seed -> {
            SplittableRandom random = new SplittableRandom(seed);
            byte[] input = EXPORT.getBytes(StandardCharsets.UTF_8);
            input[random.nextInt(input.length - 1)] ^= (byte) random.nextInt(1, 256);

            assertThat(tryImport(input)).as("seed %d", seed).isNotNull();
        });
    }

    @Test
    void errorNamesLineAndCause() {
        assertThat(tryImport(EXPORT.replace("\n", "\r\n"))).isNull();
        assertThat(tryImport("")).contains("line 1", "truncated");
        assertThat(tryImport(EXPORT.replace("\"version\":1", "\"version\":2"))).contains("version 2");
        assertThat(tryImport(EXPORT.replace("\"quota\":\"q\"", "\"quota\":\"other\"")))
                .contains("line 2", "no quota 'other'");
        assertThat(tryImport(EXPORT.replace("acme", "acne"))).contains("checksum");
        assertThat(tryImport(EXPORT + EXPORT)).contains("after the line");
        assertThat(tryImport("x".repeat(2_000_000))).contains("more than 1048576 characters");
    }
}
