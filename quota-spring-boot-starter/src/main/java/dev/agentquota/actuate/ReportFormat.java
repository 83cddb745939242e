package dev.agentquota.actuate;

import org.springframework.boot.actuate.endpoint.ApiVersion;
import org.springframework.boot.actuate.endpoint.Producible;
import org.springframework.util.MimeType;
import org.springframework.util.MimeTypeUtils;

/** The media types of a report. If a client accepts several, Boot selects the one declared last. */
@SuppressWarnings("ImmutableEnumChecker") // a MimeType is immutable
enum ReportFormat implements Producible<ReportFormat> {
    ACTUATOR_JSON(ApiVersion.V3.getProducedMimeType()),
    JSON(MimeTypeUtils.APPLICATION_JSON),
    CSV(new MimeType("text", "csv"));

    private final MimeType type;

    ReportFormat(MimeType type) {
        this.type = type;
    }

    @Override
    public MimeType getProducedMimeType() {
        return type;
    }

    @Override
    public boolean isDefault() {
        return this == JSON;
    }
}
