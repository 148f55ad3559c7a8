<?xml version="1.0"?>
<system version="1">
  <cpu numaid="0">
    <pci busid="0000:21:00.0" class="0x030200" vendor="0x10de" link_speed="32 GT/s" link_width="16">
      <gpu sm="90">
        <nvlink target="0000:05:00.0" count="9" tclass="0x068000"/>
        <nvlink target="0000:06:00.0" count="9" tclass="0x068000"/>
      </gpu>
    </pci>
    <pci busid="0000:22:00.0" class="0x030200" vendor="0x10de" link_speed="32 GT/s" link_width="16">
      <gpu sm="90">
        <nvlink target="0000:05:00.0" count="9" tclass="0x068000"/>
        <nvlink target="0000:06:00.0" count="9" tclass="0x068000"/>
      </gpu>
    </pci>
    <pci busid="0000:23:00.0" class="0x030200" vendor="0x10de"/>
  </cpu>
</system>
