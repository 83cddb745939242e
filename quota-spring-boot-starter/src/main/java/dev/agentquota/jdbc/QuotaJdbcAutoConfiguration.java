package dev.agentquota.jdbc;

import dev.agentquota.autoconfigure.QuotaProperties;
import dev.agentquota.remote.RemoteStoreConfiguration;
import dev.agentquota.remote.StoreTypeCondition;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.jdbc.JdbcStore;
import javax.sql.DataSource;
import org.jspecify.annotations.Nullable;
import org.springframework.aot.hint.MemberCategory;
import org.springframework.aot.hint.RuntimeHints;
import org.springframework.aot.hint.RuntimeHintsRegistrar;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.boot.sql.init.dependency.DependsOnDatabaseInitialization;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.ImportRuntimeHints;

/** With {@code agent-quota.store=jdbc}, provides a {@link JdbcStore} unless there is a {@link QuotaStore} bean. */
@AutoConfiguration
@EnableConfigurationProperties(QuotaJdbcProperties.class)
@Import(RemoteStoreConfiguration.class)
public final class QuotaJdbcAutoConfiguration {
    static final class JdbcStoreCondition extends StoreTypeCondition {
        JdbcStoreCondition() {
            super(QuotaProperties.Store.JDBC);
        }
    }

    @Configuration(proxyBeanMethods = false)
    @Conditional(JdbcStoreCondition.class)
    @ConditionalOnMissingBean(QuotaStore.class)
    @ImportRuntimeHints(Hints.class)
    static final class StoreConfiguration {
        @Bean
        StoreDataSource agentQuotaDataSource(ObjectProvider<DataSource> dataSources) {
            DataSource dataSource = dataSources.getIfUnique();
            if (dataSource == null) {
                throw new InvalidConfigurationPropertyValueException(
                        "agent-quota.store",
                        "jdbc",
                        "It needs one primary DataSource bean. Add spring-boot-starter-jdbc and a driver, and set"
                                + " spring.datasource.url; or define a JdbcStore bean");
            }
            return new StoreDataSource(dataSource);
        }

        /** Created after Flyway, Liquibase and schema.sql, which may create the tables. */
        @Bean
        @DependsOnDatabaseInitialization
        JdbcStore quotaStore(StoreDataSource dataSource, QuotaJdbcProperties properties) {
            return properties.applyTo(dataSource.createStoreBuilder()).build();
        }
    }

    static final class Hints implements RuntimeHintsRegistrar {
        @Override
        public void registerHints(RuntimeHints hints, @Nullable ClassLoader classLoader) {
            hints.resources().registerPattern("dev/agentquota/store/jdbc/*.sql");
            hints.reflection()
                    .registerTypeIfPresent(
                            classLoader, "org.postgresql.PGConnection", MemberCategory.INVOKE_PUBLIC_METHODS);
        }
    }
}
